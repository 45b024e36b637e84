FROM golang:1.26-trixie AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=
RUN CGO_ENABLED=0 go build -tags static -trimpath \
      -ldflags "-s -w -X github.com/tablelock/tablelock/internal/buildinfo.version=${VERSION}" \
      -o /tablelock ./cmd/tablelock

FROM debian:13-slim
# curl serves the health check, and commands under "tablelock run".
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --create-home tablelock
COPY --from=build /tablelock /usr/local/bin/tablelock
COPY deploy/tablelock.yaml /etc/tablelock/tablelock.yaml
USER 10001:10001
EXPOSE 8480 8124 9001
ENTRYPOINT ["tablelock"]
CMD ["serve", "--config", "/etc/tablelock/tablelock.yaml"]
