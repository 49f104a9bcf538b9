# From the repository's root: docker build -f docker/Dockerfile -t drive-il .
# torch's wheels bundle the CUDA libraries, so the host needs only the NVIDIA driver.
FROM python:3.14-slim-trixie

ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore \
    UV_NO_CACHE=1 UV_SYSTEM_PYTHON=1 UV_COMPILE_BYTECODE=1
COPY requirements.txt /src/
# hadolint ignore=DL3013
RUN pip install --constraint /src/requirements.txt uv

# An empty TORCH_INDEX selects PyPI. For an older driver: https://download.pytorch.org/whl/cu126
# That index has older releases of torch's dependencies, so only torch and torchvision are pinned here.
ARG TORCH_INDEX=""
RUN grep -E '^torch(vision)?==' /src/requirements.txt > /src/torch.txt \
    && uv pip install ${TORCH_INDEX:+--default-index "$TORCH_INDEX"} --requirements /src/torch.txt

COPY pyproject.toml /src/
RUN uv pip install --constraints /src/requirements.txt --requirements /src/pyproject.toml --extra cluster

COPY README.md /src/
COPY configs /src/configs
COPY drive_il /src/drive_il
COPY docker/finish-and-wait docker/with-kernel-cache /usr/local/bin/
RUN uv pip install --no-deps /src && uv pip check

# The kernels are compiled for this CPU model; another one compiles them at its first start.
ENV KERNEL_CACHE_SEED=/opt/drive-il/kernels KERNEL_CACHE_ROOT=/var/cache/drive-il
RUN mkdir -p "$KERNEL_CACHE_SEED" && install -d -m 1777 "$KERNEL_CACHE_ROOT" \
    && NUMBA_CACHE_DIR="$KERNEL_CACHE_SEED" drive-il doctor --compile --device cpu \
    && date +%s%N > "$KERNEL_CACHE_SEED/build-id" && find /tmp -mindepth 1 -delete

# The container may run with any user id, which has no passwd entry, so set HOME and USER.
ENV HOME=/tmp USER=drive-il PYTHONUNBUFFERED=1
USER 1000:1000
WORKDIR /project
ENTRYPOINT ["with-kernel-cache", "drive-il"]
