"""Published models, real inputs for them, and the forms that onnxruntime's tools give them."""
