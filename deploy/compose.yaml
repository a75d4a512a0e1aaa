# No port is published, and the network has no way out. See docs/clusters.md.
name: wsi-engine

x-member: &member
  image: wsi-engine
  user: "${OWNER:?set OWNER to the UID:GID that owns the results}"
  environment:
    DASK_CONFIG: /tls/dask.yaml
  volumes:
    - "${TLS:?set TLS to the folder of certificates}:/tls:ro"
    - "${SLIDES:?set SLIDES to the folder of slides}:/slides:ro"
    - "${RESULTS:?set RESULTS to the results folder}:/results"

services:
  scheduler:
    <<: *member
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: dask scheduler --no-dashboard --dashboard-address 127.0.0.1:0
  worker:
    <<: *member
    command: dask worker tls://scheduler:8786 --nthreads 1 --memory-limit 0 --no-dashboard --dashboard-address 127.0.0.1:0
    depends_on: [scheduler]
    restart: on-failure
    mem_limit: 2g
  run:
    <<: *member
    profiles: [run]
    entrypoint: wsi-engine run /slides --out /results --scheduler tls://scheduler:8786

networks:
  default:
    internal: true
