"""Inputs that the tests of several jobs share."""

MATRICES = "blk.{0..1}.{attn_q,attn_k,attn_v,attn_output,ffn_gate,ffn_up,ffn_down}.weight"
PLAN = """# two by two by four
models = ["models/old.gguf", "models/new.gguf"]
runtimes = ["b5649", "b9222"]
[machine]
ram = "256MiB"
[flags]
parallel = [1, 2]
ctx-size = [1024, 1000000]
threads = 3
"""
