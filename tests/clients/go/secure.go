package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"os"
	"time"

	"go.uber.org/cadence/.gen/go/cadence/workflowserviceclient"
	"go.uber.org/cadence/.gen/go/shared"
	"go.uber.org/cadence/activity"
	"go.uber.org/cadence/client"
	"go.uber.org/cadence/worker"
	"go.uber.org/cadence/workflow"
	"go.uber.org/yarpc/peer"
	"go.uber.org/yarpc/peer/hostport"
	"go.uber.org/yarpc/transport/grpc"
	"go.uber.org/yarpc/transport/tchannel"
	"go.uber.org/zap"
	"google.golang.org/grpc/credentials"
)

type token string

func (t token) GetAuthToken() ([]byte, error) { return []byte(t), nil }

func loud(ctx workflow.Context, text string) (string, error) {
	ctx = workflow.WithActivityOptions(ctx, workflow.ActivityOptions{
		ScheduleToStartTimeout: time.Minute, StartToCloseTimeout: time.Minute,
	})
	err := workflow.ExecuteActivity(ctx, "shout", text).Get(ctx, &text)
	return text, err
}

func dialTLS(protocol, address string) workflowserviceclient.Interface {
	config := &tls.Config{
		RootCAs:      x509.NewCertPool(),
		Certificates: []tls.Certificate{must(tls.LoadX509KeyPair("client.pem", "client.key"))},
	}
	config.RootCAs.AppendCertsFromPEM(must(os.ReadFile("ca.pem")))
	if protocol == "tchannel" {
		channel := must(tchannel.NewTransport(
			tchannel.ServiceName("tour"),
			tchannel.ListenAddr("127.0.0.1:0"),
			tchannel.Dialer((&tls.Dialer{Config: config}).DialContext),
		))
		return workflowserviceclient.New(start(channel.NewSingleOutbound(address)))
	}
	connections := grpc.NewTransport()
	dialer := connections.NewDialer(grpc.DialerCredentials(credentials.NewTLS(config)))
	return overGRPC(connections.NewOutbound(peer.NewSingle(hostport.Identify(address), dialer)))
}

// secure uses mutual TLS, with the files of the current folder. Its worker has the token named
// "worker", and it prints what became of a run that it started with each of the others.
func secure(protocol, address, named string) {
	var tokens map[string]token
	check(json.Unmarshal([]byte(named), &tokens))
	service := dialTLS(protocol, address)
	w := worker.New(service, domain, taskList, worker.Options{
		Authorization: tokens["worker"], Logger: zap.NewNop(),
	})
	w.RegisterWorkflow(loud)
	w.RegisterActivityWithOptions(shout, activity.RegisterOptions{Name: "shout"})
	check(w.Start())

	callers := map[string]*client.Options{
		"none": nil,
		"key":  {Authorization: worker.NewAdminJwtAuthorizationProvider(must(os.ReadFile("jwt.key")))},
	}
	for name, given := range tokens {
		callers[name] = &client.Options{Authorization: given}
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	seen := map[string]string{}
	for name, options := range callers {
		how := client.StartWorkflowOptions{TaskList: taskList, ExecutionStartToCloseTimeout: time.Minute}
		run, err := client.NewClient(service, domain, options).ExecuteWorkflow(ctx, how, loud, name)
		outcome := "denied"
		if _, isDenied := errors.AsType[*shared.AccessDeniedError](err); !isDenied {
			check(must(run, err).Get(ctx, &outcome))
		}
		seen[name] = outcome
	}
	check(json.NewEncoder(os.Stdout).Encode(seen))
}
