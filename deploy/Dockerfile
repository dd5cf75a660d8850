# From the repository's root: docker build --file deploy/Dockerfile --tag bitmap-gateway .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY gateway gateway
RUN python -m venv /opt/gateway && /opt/gateway/bin/pip install --no-cache-dir ".[postgres]"

FROM python:3.11-slim
COPY --from=build /opt/gateway /opt/gateway
ENV PATH=/opt/gateway/bin:$PATH \
    GATEWAY_BIND=0.0.0.0:8000 \
    GATEWAY_API_BIND=0.0.0.0:8001 \
    GATEWAY_HEALTH_BIND=0.0.0.0:8001 \
    GATEWAY_LOG_FORMAT=json
USER 65534:65534
EXPOSE 8000 8001
HEALTHCHECK --interval=10s --start-period=20s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8001/healthz', timeout=5)"]
ENTRYPOINT ["gateway"]
CMD ["serve"]
