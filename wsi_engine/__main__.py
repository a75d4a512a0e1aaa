from wsi_engine.cli import main

raise SystemExit(main())
