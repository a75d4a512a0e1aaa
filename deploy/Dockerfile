# From the checkout: docker build --file deploy/Dockerfile --tag wsi-engine .
FROM python:3.11-slim

WORKDIR /source
COPY pyproject.toml requirements.lock README.md LICENSE NOTICE ./
COPY wsi_engine wsi_engine
RUN pip install --no-cache-dir --constraint requirements.lock '.[s3]'

ENV NUMBA_CACHE_DIR=/tmp/kernels OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
WORKDIR /tmp
USER 1000
CMD ["wsi-engine", "--help"]
