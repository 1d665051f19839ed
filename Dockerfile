# The image for Kubernetes: Spark's own distribution and entry point, on a Python that featmill supports.
ARG SPARK_VERSION=4.3.0
FROM spark:${SPARK_VERSION} AS spark

FROM python:3.15-slim-trixie
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openjdk-21-jre-headless libnss-wrapper procps tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 185 --create-home spark
COPY --from=spark --chown=185 /opt/spark /opt/spark
COPY --from=spark /opt/entrypoint.sh /opt/entrypoint.sh

COPY requirements-cluster.lock /opt/featmill/
RUN pip install --no-cache-dir --no-deps --requirement /opt/featmill/requirements-cluster.lock
COPY pyproject.toml README.md LICENSE /opt/featmill/
COPY lib /opt/featmill/lib
COPY jobs /opt/featmill/jobs
RUN pip install --no-cache-dir --no-deps /opt/featmill

ENV SPARK_HOME=/opt/spark
WORKDIR /opt/spark/work-dir
USER 185
ENTRYPOINT ["/opt/entrypoint.sh"]
