"""Reading, editing and converting state values that are protobuf messages.

Nothing else imports protobuf, so other commands do not pay for it.
"""
