# A scheduler, workers, MinIO and the search server. Only the server is published, and only on loopback.
#   export PHOTOS=/path/to/photos S3_SECRET=... CODEMAPS_TOKEN=...
#   docker compose -f deploy/compose.yaml up --build --scale worker=4
name: codemaps

x-codemaps: &codemaps
  build: {context: .., dockerfile: deploy/Dockerfile}
  environment:
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_ACCESS_KEY_ID: codemaps
    AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?choose a secret of at least 8 characters for MinIO}
    CODEMAPS_TOKEN: ${CODEMAPS_TOKEN:?choose a token for the server}
  volumes:
    - ${PHOTOS:?name the folder of photos}:/photos:ro
    - cache:/home/codemaps/.cache

services:
  minio:
    image: ${MINIO_IMAGE:-quay.io/minio/minio}
    entrypoint: [sh, -c, "mkdir -p /data/codemaps && exec minio server --quiet --address 0.0.0.0:9000 /data"]
    environment:
      MINIO_ROOT_USER: codemaps
      MINIO_ROOT_PASSWORD: ${S3_SECRET}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: [data:/data]

  scheduler:
    <<: *codemaps
    command: [dask, scheduler, --host, 0.0.0.0, --port, "8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]

  worker:
    <<: *codemaps
    command: [dask, worker, "tcp://scheduler:8786", --nthreads, "1", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    depends_on: [scheduler]
    restart: on-failure

  index:
    <<: *codemaps
    command: [codemaps, index, s3://codemaps/photos.zarr, /photos, --scheduler, "tcp://scheduler:8786"]
    depends_on: [minio, worker]
    restart: on-failure:3

  server:
    <<: *codemaps
    command: [codemaps, serve, s3://codemaps/photos.zarr, --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8000:8000"]
    depends_on: [index]
    restart: on-failure # until the store exists

volumes:
  cache:
  data:
