"""Check that DistilGPT2's embedding and output layer, which are tied, reach JAX as one array.

Downloads distilbert/distilgpt2 (350 MB). Needs `transformers`.
"""

from transformers import AutoModelForCausalLM

import strideway as sw

state = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").state_dict()
print(sw.explain(state, "jax"), end="\n\n")

params = sw.convert(state, "jax")
assert params["lm_head.weight"] is params["transformer.wte.weight"]
print(f"The tied embedding is one array of {params['lm_head.weight'].nbytes / 1e6:.0f} MB.")
