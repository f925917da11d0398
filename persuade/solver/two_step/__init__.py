"""The two-step linear program, solved by column generation on an adaptively pooled prior."""
