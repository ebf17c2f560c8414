# Run `install -m 600 .env.example .env`, fill that in, then: docker compose up --detach --wait
name: roost

services:
  roost:
    build: .
    restart: unless-stopped
    env_file:
      - path: .env
        required: false
    environment:
      ROOST_DATABASE_URL: postgresql://roost@/roost?host=/var/run/postgresql
      # A proxy on the host arrives from the network's gateway.
      ROOST_TRUSTED_PROXIES: ${ROOST_TRUSTED_PROXIES:-172.29.81.1}
    volumes:
      - socket:/var/run/postgresql
    ports:
      - 127.0.0.1:8000:8000
    stop_grace_period: 190s
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    restart: unless-stopped
    # Users of the host can reach any container's address, so this one has none. Roost comes in
    # through the socket, where the image asks for no password.
    network_mode: none
    # The image insists on a password for a new volume. It gets one that nobody knows.
    entrypoint:
      - sh
      - -c
      - >-
        POSTGRES_PASSWORD=$$(head -c 24 /dev/urandom | base64)
        exec docker-entrypoint.sh postgres -c max_connections=200 -c listen_addresses=127.0.0.1
    environment:
      POSTGRES_USER: roost
    volumes:
      - postgres:/var/lib/postgresql/data
      - socket:/var/run/postgresql
    healthcheck:
      # Over TCP, because the first start runs a temporary server on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=roost]
      interval: 5s
      timeout: 5s
      retries: 12

networks:
  default:
    ipam:
      config:
        - subnet: 172.29.81.0/24
          gateway: 172.29.81.1

volumes:
  postgres:
  socket:
