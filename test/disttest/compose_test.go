package disttest

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/internal/config"
	"github.com/tablelock/tablelock/test/kit/teststack"
)

func compose(t *testing.T, vars ...string) *exec.Cmd {
	t.Helper()
	tool := filepath.Join(teststack.CondaEnv(t, "docker-compose", "docker-compose=5.5.1"), "bin", "docker-compose")
	cmd := exec.Command(tool, "--env-file", os.DevNull, "config", "--format", "json")
	cmd.Dir, cmd.Env = checkout, append([]string{"HOME=" + t.TempDir()}, vars...)
	return cmd
}

func TestComposeHasNoDefaultSecret(t *testing.T) {
	for set, missing := range map[string]string{"POSTGRES_PASSWORD": "CLICKHOUSE_PASSWORD", "CLICKHOUSE_PASSWORD": "POSTGRES_PASSWORD"} {
		out, err := compose(t, set+"=x").CombinedOutput()
		require.Error(t, err)
		assert.Contains(t, string(out), "required variable "+missing)
	}
}

func TestComposeIsPinnedCheckedAndOnLoopback(t *testing.T) {
	var file struct {
		Services map[string]struct {
			Image, Restart string
			Healthcheck    struct{ Test []string }
			Ports          []struct {
				HostIP string `json:"host_ip"`
			}
			Volumes []struct{ Type, Source string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(output(t, compose(t, "POSTGRES_PASSWORD=a", "CLICKHOUSE_PASSWORD=b"))), &file))
	require.Contains(t, file.Services, "tablelock")
	for name, service := range file.Services {
		if name != "tablelock" {
			assert.Regexp(t, `:\d+(\.\d+)+$`, service.Image)
		}
		if service.Restart == "unless-stopped" {
			assert.NotEmpty(t, service.Healthcheck.Test, name)
		}
		for _, port := range service.Ports {
			assert.Equal(t, "127.0.0.1", port.HostIP, name)
		}
		for _, volume := range service.Volumes {
			if volume.Type == "bind" {
				assert.FileExists(t, volume.Source)
			}
		}
	}
	_, err := config.Load(filepath.Join(checkout, "deploy", "tablelock.yaml"))
	require.NoError(t, err)
}
