# docker build -t bdscreen app
# It screens by default. To serve: docker run --entrypoint bdscreen-serve ... bdscreen model.onnx --host 0.0.0.0
FROM python:3.12-slim
COPY pyproject.toml README.md /src/
COPY bdscreen /src/bdscreen
RUN pip install --no-cache-dir "/src[parquet,s3,serve]"
USER 1000:1000
WORKDIR /data
EXPOSE 8000
ENTRYPOINT ["bdscreen"]
CMD ["--help"]
