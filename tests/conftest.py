import os

import jax

# Compiling is most of the tests' time. JAX 0.10 has a second CPU code generator, which compiles
# twice as fast and runs slower. Later versions dropped it.
if jax.__version_info__ < (0, 11):
    flags = os.environ.get("XLA_FLAGS", "")
    os.environ["XLA_FLAGS"] = f"{flags} --xla_cpu_use_fusion_emitters=false"
