# One image for the worker, the scheduler and the server. From the repository's root:
#   docker build -f workers/Dockerfile -t fanfold:0.2.0 .
FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY fanfold/ fanfold/
RUN python -m venv /opt/fanfold \
 && /opt/fanfold/bin/pip install --no-cache-dir -c constraints.txt ".[documents,web,s3]"

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home --shell /usr/sbin/nologin fanfold
COPY --from=build /opt/fanfold /opt/fanfold
WORKDIR /app
COPY tasks/ tasks/
ENV PATH=/opt/fanfold/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
USER 10001:10001
ENTRYPOINT ["fanfold"]
CMD ["worker"]
