// Package fakests gives out credentials that expire, as STS and a container's agent do. It can
// answer in memory, so on fake time.
package fakests

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"sync"
	"time"

	"github.com/shardlease/shardlease/internal/pace"
)

// A Server is STS, and for requests without an action a container's agent.
type Server struct {
	lifetime time.Duration

	mu       sync.Mutex
	down     bool
	delay    time.Duration
	calls    int
	sessions map[string]Session // by access key
}

// A Session is what one access key stands for.
type Session struct {
	Role    string
	Expires time.Time
}

// New returns a server whose sessions last for lifetime.
func New(lifetime time.Duration) *Server {
	return &Server{lifetime: lifetime, sessions: map[string]Session{}}
}

// SetDown makes calls fail with status 503, or succeed again.
func (s *Server) SetDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = down
}

// SetDelay makes the calls that arrive from now on wait.
func (s *Server) SetDelay(delay time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delay = delay
}

// Calls returns how many have arrived.
func (s *Server) Calls() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls
}

// Session returns that of an access key, and whether a service would accept it now.
func (s *Server) Session(accessKey string) (session Session, valid bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	session = s.sessions[accessKey]
	return session, time.Now().Before(session.Expires)
}

var scope = regexp.MustCompile(`Credential=([^/]+)/\d+/([^/]+)/`)

// Signer returns the access key that a request is signed with, and the region that it is signed for.
func Signer(r *http.Request) (accessKey, region string) {
	found := scope.FindStringSubmatch(r.Header.Get("Authorization"))
	if found == nil {
		return "", ""
	}
	return found[1], found[2]
}

// Do answers an SDK client in memory.
func (s *Server) Do(r *http.Request) (*http.Response, error) {
	reply := httptest.NewRecorder()
	s.ServeHTTP(reply, r)
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	return reply.Result(), nil
}

const (
	agentReply = `{"AccessKeyId":%q,"SecretAccessKey":"test","Token":"test","Expiration":%q}`
	stsReply   = `<%[3]sResponse><%[3]sResult><Credentials><AccessKeyId>%[1]s</AccessKeyId>` +
		`<SecretAccessKey>test</SecretAccessKey><SessionToken>test</SessionToken><Expiration>%[2]s</Expiration>` +
		`</Credentials></%[3]sResult></%[3]sResponse>`
)

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	action, role := r.FormValue("Action"), r.FormValue("RoleArn")
	s.mu.Lock()
	s.calls++
	delay := s.delay
	s.mu.Unlock()
	if !pace.Sleep(r.Context(), delay) {
		return
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	key, expires := fmt.Sprint("session", len(s.sessions)), time.Now().Add(s.lifetime).UTC()
	s.sessions[key] = Session{role, expires}
	if action == "" {
		_, _ = fmt.Fprintf(w, agentReply, key, expires.Format(time.RFC3339))
	} else {
		_, _ = fmt.Fprintf(w, stsReply, key, expires.Format(time.RFC3339), action)
	}
}
