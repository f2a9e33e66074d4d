"""Many runs on equal terms: planning them, training them, and what follows from them."""
