"""The config, provider and run keys that name no file, library or address, and so are safe in a stranger's case.

ORT adds keys with every release, and some write files. So a key is unsafe until it is listed here.
"""

_SESSION = """
    allow_released_opsets_only disable_aot_function_inlining disable_cpu_ep_fallback disable_double_qdq_remover
    disable_model_compile disable_prepacking disable_qdq_constant_folding disable_quant_qdq dynamic_block_base
    enable_dq_matmulnbits_fusion enable_quant_qdq_cleanup enable_saved_runtime_optimizations force_spinning_stop
    graph_optimizations_loop_level inter_op.allow_spinning inter_op.spin_backoff_max inter_op.spin_duration_us
    intra_op.allow_spinning intra_op.spin_backoff_max intra_op.spin_duration_us intra_op_thread_affinities
    load_model_format prepack.enable_parallel qdq_matmulnbits_accuracy_level qdq_matmulnbits_block_size
    qdqisint8allowed record_ep_graph_assignment_info set_denormal_as_zero strict_shape_type_inference
    use_device_allocator_for_initializers use_env_allocators use_ort_model_bytes_directly
    use_ort_model_bytes_for_initializers x64quantprecision
"""
_OTHER_CONFIG = """
    ep.dynamic.workload_type mlas.disable_kleidiai mlas.enable_gemm_fastmath_arm64_bfloat16 mlas.qnbit.force_fp32
    mlas.use_lut_gemm optimization.constant_folding_max_output_size_in_bytes optimization.disable_specified_optimizers
    optimization.enable_cast_chain_elimination optimization.enable_gelu_approximation
    optimization.minimal_build_optimizations
"""
_CPU_AND_CUDA = """
    arena_extend_strategy cudnn_conv1d_pad_to_nc1d cudnn_conv_algo_search cudnn_conv_use_max_workspace device_id
    do_copy_in_default_stream enable_cuda_graph enable_skip_layer_norm_strict_mode fuse_conv_bias gpu_mem_limit
    prefer_nhwc sdpa_kernel tunable_op_enable tunable_op_max_tuning_duration_ms tunable_op_tuning_enable use_arena
    use_ep_level_unified_stream use_tf32
"""
_WEBGPU = """
    dawnBackendType defaultBufferCacheMode deviceId enableGraphCapture enableInt64 enableRobustness forceCpuNodeNames
    maxNumPendingDispatches maxStorageBufferBindingSize powerPreference preferredLayout preserveDevice
    queryResolveBufferCacheMode storageBufferCacheMode uniformBufferCacheMode validationMode
"""
_QNN_AND_OPENVINO = """
    backend_type enable_htp_fp16_precision htp_arch htp_graph_finalization_optimization_mode htp_performance_mode
    offload_graph_io_quantization profiling_level qnn_context_priority rpc_control_latency soc_model vtcm_mb
    device_type disable_dynamic_shapes enable_qdq_optimizer model_priority num_of_threads num_streams precision
"""

PROVIDER_KEYS = frozenset([*_CPU_AND_CUDA.split(), *_WEBGPU.split(), *_QNN_AND_OPENVINO.split()])
CONFIG_KEYS = frozenset(
    [
        *(f"session.{key}" for key in _SESSION.split()),
        *_OTHER_CONFIG.split(),
        # A provider's options may be given as config entries too.
        *(f"ep.cudaexecutionprovider.{key}" for key in _CPU_AND_CUDA.split()),
        *(f"ep.webgpuexecutionprovider.{key}" for key in _WEBGPU.split()),
    ]
)
RUN_KEYS = frozenset(
    ["disable_synchronize_execution_providers", "gpu_graph_id", "memory.enable_memory_arena_shrinkage"]
)
