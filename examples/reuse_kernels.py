"""The decoder and the geometry on their own: step states, a lens, and jitted features."""

import jax
import numpy as np

from georeason_jax import Backbone, geometry
from georeason_jax.traces import generated_traces

traces = [trace for trace in generated_traces(120) if len(trace.steps) == 5]
backbone = Backbone.load("HuggingFaceTB/SmolLM2-135M-Instruct")
states = np.stack(backbone.step_states(traces, block=10))  # (traces, steps, width)
first_errors = np.array([5 if trace.first_error is None else trace.first_error for trace in traces])
correct = np.arange(5) < first_errors[:, None]

normalised = jax.vmap(geometry.normalise)(states, correct)  # Eq. 3
lens = geometry.contrastive_lens(normalised[correct], normalised[~correct], rank=4)  # Eq. 4
features = jax.vmap(geometry.transition_features)(normalised @ lens.basis, correct)  # Eq. 5-7
print(f"states {states.shape}, basis {lens.basis.shape}, features {features.shape}")
