"""rag.py URL KEY DOCUMENT QUESTION: an ordinary LangChain pipeline, and Cohere's own client."""

import json
import sys

import cohere
from langchain_cohere import CohereRerank
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings

url, key, document, question = sys.argv[1:]
paragraphs = document.split("\n\n")

# Otherwise it sends the ids of OpenAI's own tokenizer.
embeddings = OpenAIEmbeddings(base_url=f"{url}/v1", api_key=key, model="embedder", check_embedding_ctx_length=False)
found = InMemoryVectorStore.from_texts(paragraphs, embeddings).similarity_search(question, k=3)
(best,) = CohereRerank(base_url=url, cohere_api_key=key, model="reranker", top_n=1).compress_documents(found, question)
chat = ChatOpenAI(base_url=f"{url}/v1", api_key=key, model="chat", temperature=0, max_tokens=48)
answer = chat.invoke(f"{best.page_content}\n\nAnswer from the text above. {question}")

client = cohere.ClientV2(api_key=key, base_url=url)
ranked = client.rerank(model="reranker", query=question, documents=paragraphs).results
vectors = client.embed(model="embedder", texts=paragraphs, input_type="search_document", embedding_types=["float"])
widths = [len(vector) for vector in vectors.embeddings.float_]
print(json.dumps({"answer": answer.content, "best": paragraphs[ranked[0].index], "widths": widths}))
