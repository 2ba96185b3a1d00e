# docker build -t bdscreen app
FROM python:3.12-slim
COPY pyproject.toml README.md /src/
COPY bdscreen /src/bdscreen
RUN pip install --no-cache-dir "/src[parquet]"
USER 1000:1000
WORKDIR /data
ENTRYPOINT ["bdscreen"]
CMD ["--help"]
