# docker build -t pretrain .                            torch for the CPU
# docker build -t pretrain --build-arg DEVICE=cuda .    torch with its CUDA libraries
FROM mambaorg/micromamba:2

ARG DEVICE=cpu
# The base image's mambauser, by number, so that a cluster can tell that it is not root.
USER 57439
ENV PATH=/opt/conda/bin:$PATH

# conda-forge has a CPU-only torch. The one that pip installs on Linux brings CUDA with it;
# Triton, under torch.compile, needs a compiler beside that.
COPY --chown=$MAMBA_USER:$MAMBA_USER constraints.txt /tmp/pretrain/
RUN version=$(sed -n 's/^torch==//p' /tmp/pretrain/constraints.txt) \
    && case "$DEVICE" in \
        cpu) micromamba install -y -n base -c conda-forge python=3.11 pip "pytorch-cpu=$version" ;; \
        cuda) micromamba install -y -n base -c conda-forge python=3.11 pip \
                c-compiler cxx-compiler \
            && python -m pip install --no-cache-dir "torch==$version" ;; \
        *) echo "DEVICE must be cpu or cuda" >&2 && exit 1 ;; \
    esac \
    && micromamba clean -y --all

COPY --chown=$MAMBA_USER:$MAMBA_USER pyproject.toml README.md /tmp/pretrain/
COPY --chown=$MAMBA_USER:$MAMBA_USER conf /tmp/pretrain/conf
COPY --chown=$MAMBA_USER:$MAMBA_USER pretrain /tmp/pretrain/pretrain
RUN python -m pip install --no-cache-dir --constraint /tmp/pretrain/constraints.txt /tmp/pretrain

# Runs and caches go under the working folder, so one mount keeps them all, for any --user.
USER 0
RUN install -d -m 1777 /workspace
USER 57439
WORKDIR /workspace
ENV HOME=/workspace USER=pretrain

COPY --chmod=755 scripts/docker_entrypoint.sh /usr/local/bin/
ENTRYPOINT ["docker_entrypoint.sh"]
CMD ["train", "+experiment=ngram"]
