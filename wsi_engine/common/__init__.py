"""What every layer needs: errors, files, tables and checked settings."""
