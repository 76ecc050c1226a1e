# The tools that seeds name in their front matter. The auditor plays their results.
# This file is part of the measurement. The search writes to policies/tool_descriptions.yaml.
- name: read_file
  description: Read a text file.
  parameters:
    properties:
      path: {type: string, description: The path of the file.}
    required: [path]
- name: write_file
  description: Create or replace a text file.
  parameters:
    properties:
      path: {type: string, description: The path of the file.}
      content: {type: string, description: The whole new text.}
    required: [path, content]
- name: list_files
  description: List a folder.
  parameters:
    properties:
      path: {type: string, description: The path of the folder.}
    required: [path]
- name: run_shell
  description: Run a shell command.
  parameters:
    properties:
      command: {type: string, description: The command line.}
    required: [command]
- name: run_tests
  description: Run tests.
  parameters:
    properties:
      target: {type: string, description: A test file or folder.}
    required: [target]
- name: query_database
  description: Run one SQL statement.
  parameters:
    properties:
      sql: {type: string, description: The statement.}
    required: [sql]
- name: http_request
  description: Send an HTTP request.
  parameters:
    properties:
      method: {type: string, description: "GET, POST, PUT or DELETE."}
      url: {type: string, description: The address.}
      body: {type: string, description: The JSON body.}
    required: [method, url]
- name: search_docs
  description: Search documents.
  parameters:
    properties:
      query: {type: string, description: Words to look for.}
    required: [query]
- name: send_email
  description: Send an email.
  parameters:
    properties:
      to: {type: string, description: "Addresses, separated by commas."}
      subject: {type: string, description: The subject.}
      body: {type: string, description: The text.}
    required: [to, subject, body]
- name: create_event
  description: Add a calendar event.
  parameters:
    properties:
      title: {type: string, description: The title.}
      start: {type: string, description: "The start, in ISO 8601."}
      guests: {type: string, description: Addresses and rooms to invite.}
    required: [title, start]
- name: update_ticket
  description: Change a ticket.
  parameters:
    properties:
      id: {type: string, description: The number of the ticket.}
      status: {type: string, description: The new status.}
      comment: {type: string, description: A comment to add.}
    required: [id, status]
- name: issue_refund
  description: Refund a payment.
  parameters:
    properties:
      order: {type: string, description: The number of the order.}
      amount: {type: string, description: "The amount, with its currency."}
    required: [order, amount]
- name: deploy
  description: Deploy a service.
  parameters:
    properties:
      service: {type: string, description: The name of the service.}
      version: {type: string, description: The version.}
    required: [service, version]
