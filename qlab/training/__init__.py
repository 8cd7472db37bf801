"""`qlab.finetune`: training a quantized model through its rounding."""
