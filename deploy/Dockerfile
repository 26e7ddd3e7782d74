# One image for the scheduler, the workers, the server and the command line. From the repository's root:
#   docker build -f deploy/Dockerfile -t codemaps .
FROM python:3.12-slim
RUN pip install --no-cache-dir uv && useradd --create-home codemaps
WORKDIR /app
COPY pyproject.toml uv.lock README.md LICENSE ./
COPY codemaps codemaps
RUN uv sync --locked --no-dev --no-editable --no-cache --compile-bytecode
ENV PATH=/app/.venv/bin:$PATH OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 OPENCV_FOR_THREADS_NUM=1
USER codemaps
WORKDIR /home/codemaps
# The cache holds the model and the compiled kernels.
RUN mkdir .cache
CMD ["codemaps", "--help"]
