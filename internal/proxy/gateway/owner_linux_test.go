package gateway

import (
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tablelock/tablelock/test/kit/teststack"
)

func listenWithOwners(t *testing.T) net.Listener {
	t.Helper()
	listener, err := net.Listen("tcp4", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	if !canTellOwners(listener.Addr()) {
		t.Skip("this kernel has no socket diagnostics")
	}
	return listener
}

func TestAClosedSocketHasNoOwner(t *testing.T) {
	listener := listenWithOwners(t)
	conn, err := net.Dial("tcp4", listener.Addr().String())
	require.NoError(t, err)
	uid, err := socketOwner(conn.LocalAddr(), listener.Addr())
	require.NoError(t, err)
	assert.Equal(t, os.Geteuid(), uid)
	require.NoError(t, conn.Close())
	_, err = socketOwner(conn.LocalAddr(), listener.Addr())
	assert.ErrorIs(t, err, errNoOwner)
}

func TestAnotherUserIsRefusedEvenWithThePassword(t *testing.T) {
	listenWithOwners(t)
	if os.Geteuid() != 0 {
		t.Skip("only root can run a client as another user")
	}
	env := teststack.NewClickHouse(t)
	for anyUser, want := range map[bool]string{false: "another user of this machine", true: "42"} {
		g, _ := open(t, env.ClickHouseURL, Options{AnyUser: anyUser})
		curl := exec.CommandContext(t.Context(), "curl", "-sS", "--noproxy", "*", g.URL().String(), "-d", "SELECT 6 * 7")
		curl.Dir, curl.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		out, err := curl.CombinedOutput()
		require.NoError(t, err, string(out))
		assert.Contains(t, string(out), want)
	}
}
