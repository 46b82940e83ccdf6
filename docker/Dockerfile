# From the repository's root: docker build -f docker/Dockerfile -t stream-lms .
FROM python:3.11-slim AS base

# numba keys its cache on the processor, so kernels compiled for the build machine's would be
# compiled again on any other. Naming one keeps the cache valid wherever the image runs.
ARG CPU=generic
ENV NUMBA_CPU_NAME=$CPU \
    NUMBA_CPU_FEATURES="" \
    NUMBA_CACHE_DIR=/var/cache/stream-lms \
    PATH=/opt/stream-lms/bin:$PATH

FROM base AS build
COPY . /source
RUN python -m venv --without-pip /opt/stream-lms \
    && pip --python /opt/stream-lms/bin/python install --no-cache-dir --no-compile "/source[demo]" \
    && cd /opt/stream-lms/lib/python*/site-packages \
    && rm -r pyarrow/include pyarrow/*flight* \
    && find numba numpy scipy pyarrow matplotlib -type d -name tests -prune -exec rm -r {} +
# The demo compiles what a consumer runs, and the replay adds the bases. They also leave bytecode
# for just the modules in use.
RUN stream-lms demo \
    && printf 'a,b,c,d,y\n1,2,3,4,5\n2,1,4,3,6\n' | stream-lms replay - --target y --report r.html \
        --basis a=poly:2 --basis b=fourier:24 --basis c=lags:1 --basis d=gaussian:3

FROM base
RUN useradd --uid 10001 --create-home stream-lms
COPY --from=build /opt/stream-lms /opt/stream-lms
# numba ignores a cache that it cannot write to. Group 0 is what `--user UID` runs as.
COPY --from=build --chown=10001:0 --chmod=775 /var/cache/stream-lms /var/cache/stream-lms
USER 10001
WORKDIR /home/stream-lms
ENTRYPOINT ["stream-lms"]
CMD ["--help"]
