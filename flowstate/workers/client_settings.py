"""Passing this process's yt client settings on to jobs, so that they can reach the cluster too."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from flowstate.flow import yson
from flowstate.workers.start_job import CA_BUNDLE_VARIABLE

_CA_BUNDLE = "ca_bundle.pem"


def for_jobs(config: Any, inputs: Path, has_job_proxy: bool) -> dict[str, str]:
    """The environment variables that give cluster jobs the yt client settings in `config`.

    The CA bundle is copied into the folder `inputs`. Proxy discovery and the network's name are left out: they say
    where this process is, and jobs are elsewhere.
    """
    proxy = config["proxy"]
    variables = {
        "YT_HTTP_PROXY_ROLE": proxy["http_proxy_role"],
        "YT_PROXY_URL_ALIASING_CONFIG": proxy["aliases"] and yson.dumps(dict(proxy["aliases"])).decode(),
    }
    if not has_job_proxy:  # These would change the address that the user gave.
        variables |= {
            "YT_PROXY_SUFFIX": proxy["default_suffix"],
            "YT_PREFER_HTTPS": int(proxy["prefer_https"]),
        }
    bundles = (proxy["ca_bundle_path"], os.environ.get(CA_BUNDLE_VARIABLE), os.environ.get("CURL_CA_BUNDLE"))
    if bundle := next((Path(path) for path in bundles if path and Path(path).is_file()), None):
        (inputs / _CA_BUNDLE).write_bytes(bundle.read_bytes())
        variables[CA_BUNDLE_VARIABLE] = _CA_BUNDLE
    return {name: str(value) for name, value in variables.items() if value}
