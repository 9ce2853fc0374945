"""The deterioration model: permanent loss, recoverable fouling, and the forecast of zero EGT margin."""
