# From the repository's root: docker build -f docker/Dockerfile -t streamdml .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE scripts/constraints.txt ./
COPY streamdml streamdml
RUN python -m venv --without-pip /opt/streamdml \
 && pip --python /opt/streamdml/bin/python install --no-cache-dir -c constraints.txt ".[codecs,msk,registry,serve]"

FROM python:3.11-slim
RUN useradd --uid 10001 --no-create-home streamdml && install -d -o streamdml /data
COPY --from=build /opt/streamdml /opt/streamdml
# A new volume starts with a copy of this. Another kind of processor compiles once more, into it.
ENV PATH=/opt/streamdml/bin:$PATH NUMBA_CACHE_DIR=/data/compiled
USER 10001
WORKDIR /data
RUN streamdml compile
VOLUME /data
ENTRYPOINT ["streamdml"]
CMD ["--help"]
