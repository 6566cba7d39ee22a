/* libxml2, with entities, external files and the network off. */
#include <libxml/SAX2.h>
#include <libxml/parser.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "topology/import/readers.h"

struct progress {
    xmlDoc *document; /* once its root element has ended */
    bool declares_entity;
    int fault_line; /* 0 without a fault */
    char fault[160];
};

static void end_element(void *context, const xmlChar *name, const xmlChar *prefix,
                        const xmlChar *uri)
{
    xmlParserCtxt *parser = context;
    xmlSAX2EndElementNs(context, name, prefix, uri);
    if (parser->nodeNr == 0) {
        /* Taken here, because versions differ in whether a stopped parser returns it. */
        ((struct progress *)parser->_private)->document = parser->myDoc;
        parser->myDoc = NULL;
        xmlStopParser(parser);
    }
}

static void declare_entity(void *context, const xmlChar *name, int type, const xmlChar *public_id,
                           const xmlChar *system_id, xmlChar *content)
{
    (void)name, (void)type, (void)public_id, (void)system_id, (void)content;
    xmlParserCtxt *parser = context;
    ((struct progress *)parser->_private)->declares_entity = true;
    xmlStopParser(parser);
}

#if LIBXML_VERSION >= 21200
static void keep_first_fault(void *context, const xmlError *error)
#else
static void keep_first_fault(void *context, xmlError *error)
#endif
{
    struct progress *progress = ((xmlParserCtxt *)context)->_private;
    if (error->level < XML_ERR_ERROR || progress->fault_line || progress->document)
        return;
    const char *message = error->message ? error->message : "";
    progress->fault_line = error->line > 0 ? error->line : 1;
    snprintf(progress->fault, sizeof progress->fault, "%.*s", (int)strcspn(message, "\n"), message);
}

static bool is_cut_short(const char *text)
{
    if (strstr(text, "<topology") || strstr(text, "<system"))
        return !strstr(text, "</topology>") && !strstr(text, "</system>");
    return !strstr(text, "</");
}

nunacoll_result_t nuna_xml_parse(const char *text, int line_number, xmlDoc **document)
{
    *document = NULL;
    xmlParserCtxt *parser = xmlNewParserCtxt();
    if (!parser)
        return nuna_fail(NUNACOLL_SYSTEM_ERROR, "out of memory for an XML parser");
    struct progress progress = {0};
    parser->_private = &progress;
    parser->sax->endElementNs = end_element;
    parser->sax->entityDecl = declare_entity;
    parser->sax->serror = keep_first_fault;
    parser->sax->comment = NULL;
    parser->sax->externalSubset = NULL;
    xmlFreeDoc(xmlCtxtReadMemory(parser, text, (int)strlen(text), NULL, NULL,
                                 XML_PARSE_NONET | XML_PARSE_IGNORE_ENC | XML_PARSE_NOCDATA |
                                     XML_PARSE_COMPACT));
    xmlFreeParserCtxt(parser);
    if (progress.document && !progress.fault_line) {
        *document = progress.document;
        return NUNACOLL_SUCCESS;
    }
    xmlFreeDoc(progress.document);
    int line = line_number + progress.fault_line - 1;
    if (progress.declares_entity)
        return nuna_refuse("declares an XML entity, and entities are not allowed");
    if (is_cut_short(text))
        return nuna_refuse("truncated: the XML ends early, at line %d", line);
    return nuna_refuse("line %d: not valid XML: %s", line, progress.fault);
}

bool nuna_xml_is(const xmlNode *node, const char *name)
{
    return node && node->type == XML_ELEMENT_NODE && strcmp((const char *)node->name, name) == 0;
}

const char *nuna_xml_text(const xmlNode *node, const char *attribute)
{
    if (!node || node->type != XML_ELEMENT_NODE)
        return "";
    const xmlNode *text = attribute ? NULL : node->children;
    for (const xmlAttr *each = node->properties; each && attribute; each = each->next)
        if (strcmp((const char *)each->name, attribute) == 0)
            text = each->children;
    return text && text->type == XML_TEXT_NODE && text->content ? (const char *)text->content : "";
}

int nuna_xml_number(const xmlNode *node, const char *attribute)
{
    const char *text = nuna_xml_text(node, attribute);
    char *end;
    long value = strtol(text, &end, strncmp(text, "0x", 2) == 0 ? 16 : 10);
    return end == text || *end || value < 0 || value > INT32_MAX ? NUNA_UNKNOWN : (int)value;
}

const xmlNode *nuna_xml_next(const xmlNode *root, const xmlNode *node)
{
    const xmlNode *next = xmlFirstElementChild((xmlNode *)node);
    for (; !next && node != root; node = node->parent)
        next = xmlNextElementSibling((xmlNode *)node);
    return next;
}
