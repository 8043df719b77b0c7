ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS build
RUN apt-get update -qq && apt-get install -y --no-install-recommends binutils
WORKDIR /source
COPY constraints.txt pyproject.toml README.md ./
COPY cli cli
COPY shared shared
COPY services services
RUN python -m venv /opt/evalbus \
    && /opt/evalbus/bin/pip install --no-cache-dir --constraint constraints.txt .
COPY deploy/image image
RUN sh image/slim.sh /opt/evalbus && /opt/evalbus/bin/python -B image/check.py

# `--target minio` is the S3 of Compose and of the trial overlay: conda-forge's build, which the
# tests use too. MinIO's makers no longer maintain a community image.
FROM ${PYTHON_IMAGE} AS minio-build
WORKDIR /source
COPY constraints.txt ./
COPY devstack devstack
RUN pip install --no-cache-dir --constraint constraints.txt py-rattler \
    && cp "$(python -c 'from devstack.tools import tool; print(tool("minio"))')" /minio

FROM ${PYTHON_IMAGE} AS minio
COPY --from=minio-build /minio /usr/local/bin/minio
RUN install -d -o 10001 -g 10001 /data
ENV HOME=/tmp MINIO_UPDATE=off MINIO_BROWSER=off
USER 10001:10001
ENTRYPOINT ["minio"]
CMD ["server", "/data"]

# One image for every service: `serve` runs them all, `serve runner` only one.
FROM ${PYTHON_IMAGE} AS evalbus
# bubblewrap runs the programs that the metric `code` scores. Python's image comes with no compiled
# standard library, and a read-only container would compile it again for each process.
RUN apt-get update -qq && apt-get install -y --no-install-recommends bubblewrap \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 10001 -g 10001 /data \
    && python -m compileall -q -x '/(site-packages|tests?|idlelib|lib2to3|tkinter|turtledemo)/' \
        "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/evalbus /opt/evalbus
# The environment has no pip of its own. In an image made from this one, the system's installs there.
ENV PATH=/opt/evalbus/bin:$PATH PIP_PYTHON=/opt/evalbus/bin/python
ENV HOME=/tmp EVALBUS_HOST=0.0.0.0 EVALBUS_DATA=/data
USER 10001:10001
EXPOSE 8400
ENTRYPOINT ["evalbus"]
CMD ["serve"]
