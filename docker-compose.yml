# Copy .env.example to .env, fill it in, then: docker compose up --detach
name: roost

services:
  roost:
    build: .
    restart: unless-stopped
    env_file:
      - path: .env
        required: false
    environment:
      ROOST_DATABASE_URL: postgresql://roost:${POSTGRES_PASSWORD:-roost}@postgres/roost
    ports:
      - 127.0.0.1:8000:8000
    stop_grace_period: 50s
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:17
    restart: unless-stopped
    command: postgres -c max_connections=200
    environment:
      POSTGRES_USER: roost
      # No port is published, but users of this host can reach a container's own address.
      # On a shared host, set a password of letters and digits in .env before the first start.
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-roost}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the first start runs a temporary server on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=roost]
      interval: 5s
      timeout: 5s
      retries: 12

volumes:
  postgres:
