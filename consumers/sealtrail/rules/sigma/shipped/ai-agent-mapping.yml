# A pySigma processing pipeline. In a rules folder it lets the rules with `product: ai_agent` run.
# Add your own tools' names, and the names of their arguments, to the lists.
name: Field mapping for rules with the product ai_agent
priority: 50
transformations:
  # An event's type becomes the kinds, tools or statuses that stand for it.
  - type: map_string
    mapping:
      file_read: [read, read_file, read_text_file, view_file, open_file, get_file_contents]
      file_write: [write, write_file, create_file, append_to_file, edit, multiedit, edit_file, apply_patch]
      file_edit: [edit, multiedit, edit_file, apply_patch]
      network_request: [webfetch, web_fetch, fetch, fetch_url, http_get, http_post, http_request]
      tool_response: [success, failure]
      tool_result: [success, failure]
      content_retrieval: [success]
      document_retrieval: [success]
      user_input: [model_call]
      output_generation: [model_call]
    field_name_conditions: [{type: include_fields, fields: [event_type]}]
    rule_conditions: &for_agents [{type: logsource, product: ai_agent}]
  - type: field_name_mapping
    mapping:
      event_type: [kind, tool_name, execution_status]
      command: [arguments.command, arguments.cmd, arguments.script]
      file_path: [arguments.file_path, arguments.path, arguments.file, arguments.filename]
      content: [arguments.content, arguments.new_string, arguments.file_text, result_summary, prompt, reply]
      message: [prompt, message]
      response: [result_summary, reply]
      url: arguments.url
      tool: tool_name
    rule_conditions: *for_agents
  - type: change_logsource
    product: sealtrail
    rule_conditions: *for_agents
