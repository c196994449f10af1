"""From raw columns to inputs and bases: encoding, polynomials, warps and whitening."""
