from fastapi import FastAPI

from app.api.services import Services


def mount(app: FastAPI, services: Services, *, demo: bool) -> None:
    pass
