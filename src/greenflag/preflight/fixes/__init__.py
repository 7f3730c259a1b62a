"""`check --fix`: small edits to the user's own text, made only where the job's behaviour is kept."""

from greenflag.preflight.fixes.changes import Change, plan_fixes

__all__ = ["Change", "plan_fixes"]
