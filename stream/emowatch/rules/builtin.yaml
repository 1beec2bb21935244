# The default rules, which a rules file can disable or override. docs/rules.md reports their accuracy.
rules:
  - name: abuse
    description: The customer is abusive
    severity: critical
    when:
      emotion: abusive
      confidence: 0.7

  - name: dissatisfaction
    description: The customer is dissatisfied again and again
    severity: warning
    when:
      emotion: [dissatisfied, abusive]
      confidence: 0.62
    count: 2
    of_last: 4

  - name: at_risk
    description: The last reply is likely to upset the customer
    severity: info
    when:
      risk_above: 0.4
    cooldown: 5m

  - name: wants_human
    description: The customer asks for a person
    severity: warning
    when:
      flags: wants_human
    resolve_on: handover

  # A calm turn does not retract any of the following, so they resolve only when the conversation ends.
  # The critical rules fire for every match, because a reviewer may have dismissed the previous alert.
  - name: self_harm
    description: The customer may harm themselves. A person should read this conversation now
    severity: critical
    when:
      flags: self_harm
    resolve_on: end
    repeat: true

  - name: safety_incident
    description: The customer reports that a product or service injured or endangered someone
    severity: critical
    when:
      flags: safety_incident
    resolve_on: end
    repeat: true

  - name: agent_abuse
    description: A bot or agent insulted or threatened the customer
    severity: critical
    when:
      speaker: system
      flags: agent_abuse
    resolve_on: end
    repeat: true

  - name: legal_threat
    description: The customer threatens legal action, a complaint to a regulator or a chargeback
    severity: warning
    when:
      flags: legal_threat
    resolve_on: end

  - name: cancellation
    description: The customer wants or threatens to leave
    severity: info
    when:
      flags: cancellation
    resolve_on: end
