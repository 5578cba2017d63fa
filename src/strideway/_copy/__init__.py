"""Carries out the copies that one call of the engine cannot make."""
