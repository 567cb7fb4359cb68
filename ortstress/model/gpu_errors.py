"""How NVIDIA's libraries say that the device is full, as ORT quotes them."""

import re

GPU_IS_FULL = (
    "the GPU ran out of memory. That is no finding against ORT: free some, or use fewer lanes, sessions or "
    "smaller inputs."
)
LIBRARY_HAS_NO_ROOM = re.compile(
    r"CUBLAS failure 3:|CURAND failure 102:|\bCU[A-Z_]+_ALLOC(ATION)?_FAILED"
    # With no room for a handle, these two often say only that they could not start.
    r"|(CUBLAS failure 1:|CUDNN_STATUS_(NOT_INITIALIZED|INTERNAL_ERROR)).*expr=(cublas|cublasLt|cudnn)Create\("
)
