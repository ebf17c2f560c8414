"""A private Postgres cluster, for when no database is configured."""

from app.db.embedded.programs import client_program, postgres_program
from app.db.embedded.sharing import cluster_exists, default_data_dir, embedded_cluster
from app.db.embedded.throwaway import throwaway_cluster

__all__ = [
    "client_program",
    "cluster_exists",
    "default_data_dir",
    "embedded_cluster",
    "postgres_program",
    "throwaway_cluster",
]
