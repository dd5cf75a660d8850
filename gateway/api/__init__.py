"""The HTTP API. It only translates: every operation is the SDK's."""
