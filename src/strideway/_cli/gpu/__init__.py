"""Checks of Strideway on a real GPU, for `strideway check-gpu` and `strideway doctor`.

Such a machine may have nothing but its frameworks, so only `section` needs Rich.
"""
