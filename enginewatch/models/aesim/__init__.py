"""AESim, a learned simulator of whole flights, after Madane et al., IJCAI 2024 (docs/methods/aesim.md)."""
