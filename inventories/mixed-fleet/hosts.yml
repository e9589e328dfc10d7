---
# Unequal hosts behind one endpoint. Each gets its own plan from the same few variables.
vllm:
  children:
    racks:
      hosts:
        rack-1.example.com:
        rack-2.example.com:
    edge:
      hosts:
        edge-1.example.com:

vllm_gateway:
  hosts:
    gateway.example.com:
