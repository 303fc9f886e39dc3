# MinIO publishes no current image, so this takes conda-forge's build, as the tests do.
FROM mambaorg/micromamba:2
RUN micromamba install --yes --name base --channel conda-forge minio-server && micromamba clean --all --yes
# A new volume belongs to root.
USER root
ENTRYPOINT ["/opt/conda/bin/minio"]
