# DynamoDB Local, for SHARDLEASE_TEST_DYNAMODB=http://127.0.0.1:8000. We have not run this file.
services:
  dynamodb:
    image: amazon/dynamodb-local
    command: -jar DynamoDBLocal.jar -inMemory -sharedDb -disableTelemetry
    ports:
      - 127.0.0.1:8000:8000
