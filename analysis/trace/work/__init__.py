"""How well busy time is used: kernel classes, operators against the GPU's peak, and collectives."""
