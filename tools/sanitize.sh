#!/usr/bin/env bash
# Runs the GPU kernels on ragged shapes under NVIDIA's memcheck and racecheck.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python}
tests=("$python" -m pytest -q -p no:cacheprovider -m slow -k cuda tests/test_ragged_shapes.py)

status=0

# Compiles the kernels, on all cores.
"${tests[@]}" -n auto || status=1

# Gives each tensor an allocation of its own, so that memcheck knows its true bounds.
export PYTORCH_NO_CUDA_MEMORY_CACHING=1
sanitize=(compute-sanitizer --kernel-name kne=kernel --error-exitcode 1 --print-limit 5)
memcheck=("${sanitize[@]}" --tool memcheck --padding 4096 --report-api-errors no)

("${memcheck[@]}" "${tests[@]}" 2>&1 | sed -u 's/^/memcheck: /') &
memory=$!
("${sanitize[@]}" --tool racecheck "${tests[@]}" 2>&1 | sed -u 's/^/racecheck: /') &
races=$!

# Silence means little unless memcheck does report a tensor whose storage is one element short.
control=$(PYTHONPATH=src "${memcheck[@]}" "$python" -c '
import torch, scanforge
x = torch.ones(101, device="cuda")
x.untyped_storage().resize_(400)
scanforge.cumsum(x, 0)
torch.cuda.synchronize()' 2>&1) || true

wait "$memory" || status=1
wait "$races" || status=1
if [[ $control == *"Invalid __global__ read"* ]]; then
    echo "memcheck noticed the read that was planted to try it."
else
    echo "memcheck missed a read past the end of a tensor:"
    echo "$control"
    status=1
fi
exit "$status"
