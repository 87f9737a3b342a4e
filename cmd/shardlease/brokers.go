package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"os"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	mskiam "github.com/twmb/franz-go/pkg/sasl/aws"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/shardlease/shardlease/internal/bom"
)

const passwordVariable = "SHARDLEASE_KAFKA_PASSWORD"

const mskIAM = "aws-msk-iam"

var mechanisms = []string{"plain", "scram-sha-256", "scram-sha-512", mskIAM}

// brokerFlags say how to reach a Kafka cluster.
type brokerFlags struct {
	brokers                       []string
	rack                          string
	tls                           bool
	ca, cert, key                 string
	mechanism, user, passwordFile string
}

func (f *brokerFlags) add(cmd *cobra.Command) {
	set := cmd.Flags()
	set.StringSliceVar(&f.brokers, "brokers", nil, "Kafka brokers to start from, as host:port with commas between")
	set.BoolVar(&f.tls, "tls", false, "connect with TLS; the other --tls flags imply it, and so does aws-msk-iam")
	set.StringVar(&f.ca, "tls-ca", "", "PEM file of the authorities to trust (default: the system's)")
	set.StringVar(&f.cert, "tls-cert", "", "PEM file of this client's certificate")
	set.StringVar(&f.key, "tls-key", "", "PEM file of that certificate's key")
	set.StringVar(&f.mechanism, "sasl", "", "SASL mechanism: "+strings.Join(mechanisms, ", "))
	set.StringVar(&f.user, "sasl-user", "", "SASL user name")
	set.StringVar(&f.passwordFile, "sasl-password-file", "", "file that holds the SASL password (default: the variable "+passwordVariable+")")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	completeWords(cmd, "sasl", mechanisms...)
	completeNothing(cmd, "brokers", "sasl-user")
}

// mechanismName also takes the spelling of Kafka's settings.
func (f *brokerFlags) mechanismName() string {
	return strings.ReplaceAll(strings.ToLower(f.mechanism), "_", "-")
}

func (f *brokerFlags) usesIAM() bool { return f.mechanismName() == mskIAM }

// client uses the credentials only for MSK's IAM.
func (f *brokerFlags) client(credentials aws.CredentialsProvider) (*kgo.Client, error) {
	for i, broker := range f.brokers {
		if f.brokers[i] = strings.TrimSpace(broker); f.brokers[i] == "" || strings.Contains(broker, "/") {
			return nil, usagef("invalid broker %q in --brokers: use host:port", broker)
		}
	}
	if len(f.brokers) == 0 { // the client would try a default
		return nil, usagef("invalid --brokers: it is empty")
	}
	options := []kgo.Opt{kgo.SeedBrokers(f.brokers...), kgo.ClientID("shardlease"), kgo.Rack(f.rack)}
	if f.tls || f.ca != "" || f.cert != "" || f.usesIAM() {
		cfg, err := f.tlsConfig()
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.DialTLSConfig(cfg))
	}
	if f.mechanism != "" || f.user != "" || f.passwordFile != "" {
		mechanism, err := f.sasl(credentials)
		if err != nil {
			return nil, err
		}
		options = append(options, kgo.SASL(mechanism))
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		return nil, usagef("invalid --brokers: %w", err)
	}
	return client, nil
}

func (f *brokerFlags) tlsConfig() (*tls.Config, error) {
	cfg := &tls.Config{}
	if f.ca != "" {
		pem, err := readText(f.ca)
		if err != nil {
			return nil, usagef("invalid --tls-ca: %w", err)
		}
		if cfg.RootCAs = x509.NewCertPool(); !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, usagef("invalid --tls-ca: %q holds no PEM certificate", f.ca)
		}
	}
	if f.cert == "" {
		return cfg, nil
	}
	cert, certErr := readText(f.cert)
	key, keyErr := readText(f.key)
	pair, err := tls.X509KeyPair(cert, key)
	if err := cmp.Or(certErr, keyErr, err); err != nil {
		return nil, usagef("invalid --tls-cert or --tls-key: %w", err)
	}
	cfg.Certificates = []tls.Certificate{pair}
	return cfg, nil
}

func (f *brokerFlags) sasl(credentials aws.CredentialsProvider) (sasl.Mechanism, error) {
	name := f.mechanismName()
	if !slices.Contains(mechanisms, name) {
		return nil, usagef("invalid --sasl %q: use one of %s", f.mechanism, strings.Join(mechanisms, ", "))
	}
	if f.usesIAM() { // the signer takes the region from each broker's name
		return mskiam.ManagedStreamingIAM(func(ctx context.Context) (mskiam.Auth, error) {
			c, err := credentials.Retrieve(ctx)
			return mskiam.Auth{AccessKey: c.AccessKeyID, SecretKey: c.SecretAccessKey, SessionToken: c.SessionToken}, err
		}), nil
	}
	password := os.Getenv(passwordVariable)
	if f.passwordFile != "" {
		text, err := readText(f.passwordFile)
		if err != nil {
			return nil, usagef("invalid --sasl-password-file: %w", err)
		}
		password = strings.TrimRight(string(text), "\r\n")
	}
	switch {
	case f.user == "" || password == "":
		return nil, usagef("--sasl %s needs --sasl-user, and a password in --sasl-password-file or %s", f.mechanism, passwordVariable)
	case name == "plain":
		return plain.Auth{User: f.user, Pass: password}.AsMechanism(), nil
	case name == "scram-sha-256":
		return scram.Auth{User: f.user, Pass: password}.AsSha256Mechanism(), nil
	}
	return scram.Auth{User: f.user, Pass: password}.AsSha512Mechanism(), nil
}

func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return bom.ReadAll(file, 16<<20)
}
