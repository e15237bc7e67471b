"""An ordinary operator on the official Python client: it counts the words of each Note.

It elects a leader with the client's own ConfigMap lock, and knows nothing of any mesh.
"""

import logging
import os
import signal
import socket
import time
from http import HTTPStatus

import urllib3
from kubernetes import client, config, watch
from kubernetes.leaderelection import electionconfig, leaderelection
from kubernetes.leaderelection.resourcelock.configmaplock import ConfigMapLock

NOTES = {"group": "python.example.com", "version": "v1", "plural": "notes"}
POD = socket.gethostname()


def reconcile(api: client.CustomObjectsApi, note: dict) -> None:
    meta = note["metadata"]
    if note.get("status", {}).get("observedGeneration") == meta["generation"]:
        return
    status = {"words": len(note["spec"]["text"].split()), "observedGeneration": meta["generation"], "reconciledBy": POD}
    while True:
        try:
            api.patch_namespaced_custom_object_status(namespace=meta["namespace"], name=meta["name"], body={"status": status}, **NOTES)
            logging.info("reconciled %s/%s", meta["namespace"], meta["name"])
            return
        except client.ApiException as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return
            if error.status != HTTPStatus.TOO_MANY_REQUESTS:
                raise
            time.sleep(int(error.headers.get("Retry-After", 1)))


def list_and_watch(api: client.CustomObjectsApi) -> None:
    notes = api.list_cluster_custom_object(**NOTES)
    for note in notes["items"]:
        reconcile(api, note)
    since = notes["metadata"]["resourceVersion"]
    for event in watch.Watch().stream(api.list_cluster_custom_object, resource_version=since, **NOTES):
        if event["type"] in ("ADDED", "MODIFIED"):
            reconcile(api, event["object"])


def lead() -> None:
    api = client.CustomObjectsApi()
    while True:
        try:
            list_and_watch(api)
        except (client.ApiException, urllib3.exceptions.HTTPError) as error:
            logging.warning("listing again after: %s", error)
            time.sleep(1)


def main() -> None:
    logging.basicConfig(level=logging.INFO)
    # The leader's thread never returns, so only _exit ends the process.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    config.load_incluster_config()
    lock = ConfigMapLock("python-operator", os.environ["POD_NAMESPACE"], POD)
    leaderelection.LeaderElection(
        electionconfig.Config(
            lock,
            lease_duration=17,
            renew_deadline=15,
            retry_period=2,
            onstarted_leading=lead,
            onstopped_leading=lambda: os._exit(1),
        )
    ).run()


if __name__ == "__main__":
    main()
