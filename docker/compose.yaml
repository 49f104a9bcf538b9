# HOST_USER=$(id -u):$(id -g) docker compose -f docker/compose.yaml up --build --detach gpu
name: drive-il

x-base: &base
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      TORCH_INDEX: ${TORCH_INDEX:-}
  user: ${HOST_USER:-1000:1000}
  init: true
  restart: unless-stopped
  stop_grace_period: 30s
  volumes:
    - ../runs:/project/runs
    - ../data:/project/data
    - kernel-cache:/var/cache/drive-il

x-job: &job
  <<: *base
  network_mode: none
  entrypoint: [with-kernel-cache, finish-and-wait]

x-gpus: &gpus
  resources:
    reservations:
      devices:
        - {driver: nvidia, count: all, capabilities: [gpu]}

# Each service has a profile, so that only the service named on the command line starts.
services:
  gpu:
    <<: *job
    profiles: [gpu]
    deploy: *gpus
    command: run --config gpu --device cuda --resume --out runs/${RUN:-gpu} ${ARGS:-}

  cpu:
    <<: *job
    profiles: [cpu]
    command: run --device cpu --resume --out runs/${RUN:-cpu} ${ARGS:-}

  # The worker searches the mounted data/ and runs/ for recordings; the client sends missing ones.
  worker:
    <<: *base
    profiles: [worker]
    deploy: *gpus
    network_mode: host  # the scheduler opens connections to the worker
    command: worker ${SCHEDULER:-tcp://127.0.0.1:8786} ${ARGS:-}

volumes:
  kernel-cache:
